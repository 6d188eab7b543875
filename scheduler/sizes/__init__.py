"""Plans a program whose lengths vary once, for all of them."""
