"""What a spider's author touches."""
