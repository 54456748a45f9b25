tenure_pytest(cli.outputs cli/test_outputs.py)
