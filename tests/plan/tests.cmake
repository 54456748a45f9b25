tenure_pytest(cli.plan plan/test_plan_command.py)
