DROP FUNCTION IF EXISTS knn._key_behind(regclass), knn._copy_query(text, text, text, text), knn._is_nearly_unique(jsonb, text, bigint);
