"""Run the real agents against a scripted server, and compare our tables with its ledger."""
