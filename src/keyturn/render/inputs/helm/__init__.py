"""Helm charts as input: resolve the values, render, and verify that each value survived."""
