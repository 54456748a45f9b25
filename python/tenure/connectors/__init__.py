"""Tenure's block store as the KV cache of an inference engine.

Each module imports its engine, so this one imports none of them.
"""
