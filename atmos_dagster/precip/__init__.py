"""The precipitation product: targets, features, models and their verification."""
