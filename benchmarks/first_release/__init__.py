"""This checkout beside the first release."""
