"""The public transforms: functions from Python functions to compiled ones."""
