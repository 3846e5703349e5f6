"""Diarization backends."""
