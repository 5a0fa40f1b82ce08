collect_ignore = ["test_servers.py"]  # It needs the servers, which `make test-serving` installs.
