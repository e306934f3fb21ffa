"""Helpers that know nothing about jobs."""
