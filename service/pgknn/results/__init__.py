"""One public class for each result: its values, and the blocks that display it. No I/O."""
