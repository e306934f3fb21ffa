from redis_tasks.cli import main

main()
