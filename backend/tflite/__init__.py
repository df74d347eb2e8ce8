"""The TFLite file format."""
