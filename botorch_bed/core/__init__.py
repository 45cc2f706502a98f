"""What every other package uses: errors, seeds, limits, arrays, files and `Estimate`."""
