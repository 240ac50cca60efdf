"""The engines that run the IR."""
