"""Jingwei and its peers, side by side on the same scripted work."""
