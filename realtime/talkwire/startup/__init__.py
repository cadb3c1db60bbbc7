"""What is settled before any model loads. It imports no route and no text rule, so that the engines start early."""
