"""DICOM series and RT structure sets. Imported only when needed, because pydicom is slow to import."""
