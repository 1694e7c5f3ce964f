"""The cloud top product: matchups, features, models, their verification and retrieval."""
