from celery import shared_task

from articles.models import Article


@shared_task
def count_words(article_id: int) -> None:
    article = Article.objects.get(pk=article_id)
    article.words = len(article.text.split())
    article.save(update_fields=["words"])
