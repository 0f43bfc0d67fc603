-- A query of a partitioned dataset names its partition, and knn._nearest searches no other.
ALTER TYPE knn._space ADD ATTRIBUTE partition_column jsonb;
ALTER TYPE knn._point ADD ATTRIBUTE partition_key text;  -- as knn._partition_key gives it
