"""DICOM series, RT structure sets and segmentations. Imported only when needed, because pydicom is slow to import."""
