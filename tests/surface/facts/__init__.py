"""Facts about the public surface, found by using the product through documented names alone.

Each module covers one subject, and its `facts` yields one line for each fact.
"""
