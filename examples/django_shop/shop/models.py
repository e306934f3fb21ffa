from django.db import models


class Customer(models.Model):
    email = models.EmailField(unique=True)


class Order(models.Model):
    customer = models.ForeignKey(Customer, on_delete=models.CASCADE)
    product = models.CharField(max_length=100)
    cents = models.PositiveIntegerField()
    placed_on = models.DateField(auto_now_add=True)


class Report(models.Model):
    runs = models.PositiveIntegerField(default=0)
    sales = models.JSONField(null=True)  # cents by product, once the job is done
