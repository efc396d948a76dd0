"""Sensor grounding: quantizes readings into levels, groups level changes into scenes, and crunches those."""
