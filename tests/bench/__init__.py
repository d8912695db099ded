"""The benchmarks. README.md beside this file gives the method."""
