from django.urls import path

from articles import views

urlpatterns = [
    path("articles", views.create),
    path("articles/<int:article_id>", views.show),
]
