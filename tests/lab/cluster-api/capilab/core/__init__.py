"""Stands in for Cluster API's core controller, where the real one is not given.

`test_cluster_api_rules.py` holds both to the same rules.
"""
