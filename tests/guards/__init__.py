"""What keeps a run of the tests from hanging, or from passing without its tests."""
