"""DSG-DETR (Feng et al., WACV 2023). Importing this registers its head and its converter."""

from . import convert, head
