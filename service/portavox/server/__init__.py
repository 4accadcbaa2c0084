"""The server: HTTP routes, the Realtime and Wyoming protocols, the web page, and the processes that serve
them.
"""
