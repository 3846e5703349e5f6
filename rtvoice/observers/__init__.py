"""Observers watch frames and change none."""
