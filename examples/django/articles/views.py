from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_POST

from articles.models import Article
from articles.tasks import count_words


@require_POST
def create(request: HttpRequest) -> JsonResponse:
    if "text" not in request.POST:
        return JsonResponse({"error": "The field `text` is missing"}, status=400)
    article = Article.objects.create(text=request.POST["text"])
    # The worker cannot read the row until this request's transaction has been committed.
    count_words.delay_on_commit(article.pk)
    return JsonResponse({"id": article.pk}, status=201)


@require_GET
def show(request: HttpRequest, article_id: int) -> JsonResponse:
    article = get_object_or_404(Article, pk=article_id)
    return JsonResponse({"id": article.pk, "words": article.words})
