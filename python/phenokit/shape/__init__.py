"""Landmarks, their superimposition, and ordinations of shape."""
