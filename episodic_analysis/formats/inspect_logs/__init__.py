"""The logs of Inspect, the evaluation harness."""
