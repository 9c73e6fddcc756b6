"""Comparing a float32 model with its form in float16, bfloat16 or integers, and putting the accuracy back."""
