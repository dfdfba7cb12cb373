"""Prepare events for the tables: assign them to runs, order them and drop copies."""
