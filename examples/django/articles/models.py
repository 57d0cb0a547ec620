from django.db import models


class Article(models.Model):
    text = models.TextField()
    # Null until a worker has counted them.
    words = models.PositiveIntegerField(null=True)
