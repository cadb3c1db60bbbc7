"""Turns numbers, amounts, dates and addresses into words."""
