"""The adversarial detector against four attacks and harmless noise. docs/adversarial.md has the protocol."""
