tenure_pytest(verdict.causes verdict/test_causes.py)
tenure_pytest(verdict.blame verdict/test_blame.py)
