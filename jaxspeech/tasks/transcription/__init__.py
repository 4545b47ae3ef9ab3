"""Speech to text: fine-tuning Whisper, and transcribing recordings of any length."""
