"""The adversarial detector against four attacks and harmless noise. README.md has the protocol."""
