"""Test grids with real physics: responses that ANDES simulates once, composed into PMU data of any length."""
