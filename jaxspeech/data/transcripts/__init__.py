"""The `transcribe` problem: recordings with their transcripts."""
