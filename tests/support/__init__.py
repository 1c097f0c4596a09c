"""Builders of test media, mock servers, and helpers that run the product."""
