"""Throwaway servers, the real binaries and one oracle, for the tests, the demo and the benchmarks.

Whatever holds a process or a folder is a context manager, and runs from the moment it is made
(but for Relay, which is configured first). Everything stays on loopback and dies with its parent.
"""
