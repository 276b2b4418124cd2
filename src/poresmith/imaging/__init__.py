"""Operations on voxel images: thresholds, masks, labels and distances."""
