"""Encoder, decoder, loadable format and program verifier."""
