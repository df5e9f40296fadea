"""Making a backup. machine.py goes through all that is saved."""
