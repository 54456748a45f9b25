tenure_pytest(verdict.causes verdict/test_causes.py)
tenure_pytest(verdict.blame verdict/test_blame.py)
tenure_pytest(verdict.devices verdict/test_devices.py)
tenure_pytest(verdict.growth verdict/test_growth.py)
