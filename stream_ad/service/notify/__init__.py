"""Tells webhooks, Alertmanager, mail and chat of the queue's alerts."""
